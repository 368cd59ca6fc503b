"""What stays visible of hidden folders, because work needs it. The tables read as in stores.py."""

# ruff: noqa: SIM905

_IN_HOME = """
    .pyenv .virtualenvs .venv .venvs .conda/envs .conda/pkgs .conda/environments.txt .rye .pixi
    miniconda* anaconda* miniforge* mambaforge* micromamba .micromamba .poetry .pipx nltk_data
    .local/bin .local/lib .local/lib64 .local/libexec .local/include .local/pipx .pub-cache
    .nvm .fnm .volta .nodenv .n .npm-global .npm/_cacache .npm/_npx .node-gyp .pnpm-store .yarn
    .bun .deno node_modules .node_modules .rustup .sdkman .jdks .jenv .jabba .konan sdk Android/Sdk
    .m2/repository .m2/wrapper .ivy2/cache .ivy2/local .ivy2/jars .sbt/boot .sbt/launchers
    .rbenv .rvm .rubies .gem/ruby .gem/specs .dotnet .nuget/packages .hex/packages .mix .goenv .gvm
    .ghcup .cabal/packages .cabal/store .stack/programs .stack/snapshots .stack/pantry .opam .elan
    .julia/packages .julia/artifacts .julia/compiled .julia/registries .julia/environments .juliaup
    .julia/juliaup R perl5 .plenv .luarocks .nimble .choosenim .swiftly flutter fvm .conan2/p vcpkg
    .asdf .proto .linuxbrew .nix-profile .guix-profile .platformio .espressif .ccache .fonts
    .terraform.d/plugins .terraform.d/plugin-cache .tfenv .terminfo .agents .claude/skills
"""
_IN_DATA = """
    uv/python uv/tools pipx pypoetry virtualenv virtualenvs pdm hatch mamba jupyter/kernels pnpm
    fnm nvm mise rtx aquaproj-aqua gem coursier swiftly fonts man
"""
_IN_CACHE = """
    pip uv pypoetry pipenv pdm hatch rattler pre-commit pyright-python node node-gyp yarn pnpm deno
    typescript prisma ms-playwright Cypress puppeteer selenium electron go-build golangci-lint
    coursier composer bazel bazelisk ccache sccache zig R torch huggingface/hub huggingface/datasets
"""
_ELSEWHERE = """
    $CARGO_HOME/bin $CARGO_HOME/registry $CARGO_HOME/git $CARGO_HOME/env $GOPATH/pkg $GOPATH/bin
    $GRADLE_USER_HOME/caches $GRADLE_USER_HOME/wrapper $GRADLE_USER_HOME/jdks $HF_HOME/hub
    $COMPOSER_HOME/vendor $XDG_CONFIG_HOME/composer/vendor $XDG_CONFIG_HOME/nvm
    $XDG_CONFIG_HOME/yarn/global $XDG_STATE_HOME/mise/trusted-configs $XDG_STATE_HOME/nix/profiles
    /etc/resolv.conf /run/current-system /run/opengl-driver /run/wrappers /run/media /run/shm
"""
TOOLCHAINS = [
    *(f"$HOME/{name}" for name in _IN_HOME.split()),
    *(f"$XDG_DATA_HOME/{name}" for name in _IN_DATA.split()),
    *(f"$XDG_CACHE_HOME/{name}" for name in _IN_CACHE.split()),
    *_ELSEWHERE.split(),
]
"""Toolchains and package caches. Of a tool that keeps logins beside them, only those parts.

Those without a dot are listed so that their test keys are not taken for the user's.
"""

TOOLCHAIN_VARIABLES = """
    ANDROID_HOME ANDROID_NDK_HOME ANDROID_SDK_ROOT ASDF_DATA_DIR ASDF_DIR BUN_INSTALL BUNDLE_PATH
    CARGO_TARGET_DIR CLASSPATH CMAKE_PREFIX_PATH CONDA_ENVS_PATH CONDA_PREFIX CPATH CUDA_HOME
    CURL_CA_BUNDLE DENO_DIR DOTNET_ROOT FLUTTER_ROOT FNM_DIR GEM_HOME GEM_PATH GIT_EXEC_PATH
    GIT_SSL_CAINFO GOCACHE GOMODCACHE GOROOT GRADLE_HOME HOMEBREW_PREFIX JAVA_HOME LD_LIBRARY_PATH
    LD_PRELOAD LIBRARY_PATH M2_HOME MAMBA_ROOT_PREFIX MAVEN_HOME MISE_DATA_DIR NODE_EXTRA_CA_CERTS
    NODE_PATH NUGET_PACKAGES NVM_DIR PERL5LIB PIP_CACHE_DIR PIP_CERT PIPX_HOME PKG_CONFIG_PATH
    PLAYWRIGHT_BROWSERS_PATH PNPM_HOME PYENV_ROOT PYTHONHOME PYTHONPATH PYTHONUSERBASE R_LIBS_USER
    RBENV_ROOT REQUESTS_CA_BUNDLE RUSTUP_HOME SDKMAN_DIR SHELL SSL_CERT_DIR SSL_CERT_FILE
    UV_CACHE_DIR UV_PROJECT_ENVIRONMENT UV_PYTHON_INSTALL_DIR VCPKG_ROOT VIRTUAL_ENV VOLTA_HOME
    WORKON_HOME
""".split()
"""Variables that name such a folder or file, or several with `:` between them."""

_SETTINGS_IN_HOME = """
    .gitignore* .gitattributes .hgrc .editorconfig .ignore .rgignore .ripgreprc .tool-versions
    .python-version .node-version .nvmrc .ruby-version .npmrc .yarnrc .yarnrc.yml .bunfig.toml
    .pypirc .pip/pip.conf .pydistutils.cfg .condarc .mambarc .m2/settings.xml .m2/toolchains.xml
    .sbt/repositories .gemrc .nuget/NuGet/*onfig .cabal/config .stack/config.yaml .bazelrc
    .terraformrc .curlrc .wgetrc .pylintrc .flake8 .mypy.ini .isort.cfg .ruff.toml .eslintrc*
    .prettierrc* .rubocop.yml .rustfmt.toml .clang-format .clang-tidy .shellcheckrc .golangci.y*
"""
_SETTINGS_IN_CONFIG = """
    git/ignore git/attributes pip/pip.conf uv/uv.toml pypoetry/config.toml pdm/config.toml
    hatch/config.toml conda/.condarc pnpm/rc go/env mise/config.toml composer/config.json
    NuGet/*onfig ruff/*.toml mypy/config flake8 pycodestyle pylintrc black yamllint/config
    rustfmt/rustfmt.toml ccache/ccache.conf
"""
_SETTINGS_ELSEWHERE = """
    $CARGO_HOME/config $CARGO_HOME/config.toml $GRADLE_USER_HOME/gradle.properties
    $BUNDLE_USER_HOME/config $COMPOSER_HOME/config.json /etc/environment /etc/npmrc /etc/pip.conf
    /etc/profile.d/*.sh /etc/codex/*.toml
"""
SETTINGS_FILES = [
    *(f"$HOME/{name}" for name in _SETTINGS_IN_HOME.split()),
    *(f"$XDG_CONFIG_HOME/{name}" for name in _SETTINGS_IN_CONFIG.split()),
    *_SETTINGS_ELSEWHERE.split(),
]
"""The settings of build tools, package managers, git and linters. Commands see them scrubbed."""

NODE_INSTALLATIONS = """
    $HOME/.nvm/versions/node/* $XDG_CONFIG_HOME/nvm/versions/node/* $HOME/.nodenv/versions/*
    $HOME/.asdf/installs/nodejs/* $XDG_DATA_HOME/mise/installs/node/*
""".split()
"""Each has such a file, to which `npm config set --global` writes, even when it is not in use."""

SETTINGS_VARIABLES = """
    BASH_ENV BUNDLE_USER_CONFIG CONDARC ENV PGSERVICEFILE PIP_CONFIG_FILE RIPGREP_CONFIG_PATH
    TF_CLI_CONFIG_FILE UV_CONFIG_FILE WGETRC
    NPM_CONFIG_GLOBALCONFIG NPM_CONFIG_USERCONFIG npm_config_globalconfig npm_config_userconfig
""".split()
"""Variables that name such a file."""

IN_CODEX_HOME = ("AGENTS.md", "AGENTS.override.md", "skills", "plugins/cache")
