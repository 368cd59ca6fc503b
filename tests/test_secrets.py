import json
import time
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turngate.redaction import redact, secrets_in, without_user
from turngate.secrets import looks_secret, scrub

FAKE = "hunter2hunter2"
SECRET_NAMES = """
    AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN gh_token PGPASSWORD MYSQL_PWD DB_PASS AZURE_DEVOPS_PAT
    npm_config__authToken APIKEY SSH_AUTH_SOCK SENTRY_DSN SLACK_WEBHOOK_URL BW_SESSION REDISCLI_AUTH
    GOOGLE_APPLICATION_CREDENTIALS BUNDLE_GITHUB__COM SIGNING_KEY CI_JOB_JWT SESSION_COOKIE
    OTEL_EXPORTER_OTLP_HEADERS KUBE_CONFIG_DATA DIRENV_DIFF KEYSTORE_BASE64
"""
ORDINARY_NAMES = """
    PWD OLDPWD GIT_AUTHOR_NAME KEYBOARD_LAYOUT TOKENIZERS_PARALLELISM MAX_THINKING_TOKENS GOPRIVATE
    XDG_SESSION_TYPE PYTHONPATH GIT_CONFIG_KEY_0 PROXY_BYPASS PYTHON_KEYRING_BACKEND
    CORS_ALLOWED_HEADERS JWT_EXPIRES_IN ACCESS_TOKEN_EXPIRE_MINUTES JWT_ALGORITHM
"""


def test_a_name_tells_a_secret_from_an_ordinary_variable():
    assert [name for name in SECRET_NAMES.split() if not looks_secret(name, FAKE)] == []
    assert [name for name in ORDINARY_NAMES.split() if looks_secret(name, FAKE)] == []
    assert not looks_secret("AUTH_ENABLED", "true")


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        (f"postgres://me:{FAKE}@db/app", True),
        (f"redis://:{FAKE}@db", True),
        ("https://a.example https://me:p/w@x@b.example/simple", True),
        (f"https://{FAKE}{FAKE}@git.example/repo", True),
        (f"jdbc:mysql://db/app?user=me&password={FAKE}", True),
        (f"host=db password={FAKE}", True),
        (f"me:{FAKE}@tcp(db:3306)/app", True),
        (f"x-team=a,Authorization=Bearer {FAKE}", True),
        (f'{{"client_secret":"{FAKE}"}}', True),
        (f"ghp_{FAKE}{FAKE}", True),
        (f"https://chat.example/api/webhooks/1/{FAKE}{FAKE}", True),
        (f"https://node.example/v3/{FAKE}{FAKE}", True),
        (f"aB{FAKE}{FAKE}/{FAKE}{FAKE}{FAKE}==", True),
        ("qwertyuiopA7SDFGHJKLzxcvbnmQ8WER", True),
        ("MyAppStackV2Production", False),
        ("https://api.example/v1/chat/completions", False),
        ("0123456789abcdef0123456789abcdef01234567", False),
        ("feature/AB-12-makeThe2ndButtonBlue-and-round", False),
        ("postgres://me@db:5432/app", False),
        ("https://registry.example:8443/@scope/", False),
        ("ssh://git@git.example/repo", False),
        ("/srv/auth:/srv/keys:/usr/lib", False),
    ],
)
def test_a_value_can_give_a_secret_away(value, secret):
    assert looks_secret("SETTING", value) == secret


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("fund=false\n//r.example/:_authToken=FAKE", "fund=false\n//r.example/:_authToken="),
        ("\ufeffpassword = FAKE and FAKE", "\ufeffpassword = "),
        ("url = https://me:FAKE@git.example/a", "url = https://git.example/a"),
        ('[url "https://x:FAKE@git.example/"]', '[url "https://git.example/"]'),
        ("\textraheader = AUTHORIZATION: basic FAKE", "\textraheader = AUTHORIZATION: "),
        ('helper = "!f() { echo password=FAKE; }; f"', 'helper = "!f() { echo password=; }; f"'),
        ("export GH_TOKEN='FAKE' # work", "export GH_TOKEN='' # work"),
        ("# export GH_TOKEN=FAKE", "# export GH_TOKEN="),
        ("set -gx GH_TOKEN FAKE", "set -gx GH_TOKEN "),
        ('"//r.example/:_authToken" "FAKE"', '"//r.example/:_authToken" ""'),
        ('{"a":1,"apiKey":"FAKE","keys":["FAKE"]}', '{"a":1,"apiKey":"","keys":[]}'),
        ("a: 1\npassword: |\n  FAKE\nb: 2", "a: 1\npassword: \nb: 2"),
        ('args = ["--api-key", "FAKE", "-v"]', 'args = ["--api-key", "", "-v"]'),
        ("alias a='tool --token FAKE -v'", "alias a='tool --token  -v'"),
        ("A_TOKEN=\\\nFAKE\nB=1", "A_TOKEN=\nB=1"),
        ('A_KEY="FAKE\nFAKE"\nB=1', 'A_KEY=""\nB=1'),
        ("a = !mysql -uroot -pFAKE db", "a = !mysql -uroot -p db"),
        ("a = !curl -u me:FAKE x; sshpass -p FAKE ssh", "a = !curl -u  x; sshpass -p ssh"),
        ("- name: A_TOKEN\n  value: FAKE", "- name: A_TOKEN\n  value: "),
        ("- name: PORT\n  value: 80", None),
        ("AI=Fk5q7Zx9Lm3Vb8Rt2Yw5\n# Fk5q7Zx9Lm3Vb8Rt2Yw5", "AI=\n# "),
        ("NODE=https://node.example/v2/aBcdefgFAKE", "NODE=https://node.example/v2/"),
        ("url = https://Fk5q7Zx9Lm3V@a.example/b", "url = https://a.example/b"),
        ('[url "https://ab-Fk5q7Zx9+=:@a.example/"]', '[url "https://a.example/"]'),
        ("a = https://alice2@a.example/b\nb = ssh://deploy2024@a.example", None),
        ("signing.password=FAKE", "signing.password="),
        ("<id>a</id><password>FAKE</password>", "<id>a</id><password></password>"),
        ('<add key="Password" value="FAKE" />', '<add key="Password" value="" />'),
        ('<env name="API_KEY" value="FAKE" />', '<env name="API_KEY" value="" />'),
        ("machine a login b password FAKE", "machine a login b password "),
        ('silent\nuser = "me:FAKE"', "silent\n"),
        ("-----BEGIN EC PRIVATE KEY-----\nFAKE\n-----END EC PRIVATE KEY-----", ""),
        ("A_KEY=${A:-FAKE}\nB_KEY=${B}FAKE\nC_KEY=${C-FAKE}", "A_KEY=\nB_KEY=\nC_KEY="),
        ("password: ${DB_PASSWORD:FAKE}", "password: "),
        ("A_KEY=${A:-}\nB_KEY=${B:-$C}\nC_KEY=${C:?unset}\nD_KEY=${env:D}", None),
        ("password = <<-EOT\n  FAKE\n  FAKE\n  EOT\nb = 2", "password = \nb = 2"),
        ("api_keys:\n  - FAKE\n  - 'FAKE'\ntoken:\n  FAKE\nb: 2", "api_keys:\ntoken:\nb: 2"),
        ("auth:\n  mode: basic\n  hosts:\n    - a", None),
        ('{"password":\n  "FAKE"\n}', '{"password":\n  ""\n}'),
        ("NEXTAUTH_URL=http://localhost:3000/api/auth", None),
        ("WEBHOOK=http://localhost:3000/FAKE", "WEBHOOK="),
        ("_authToken=${NPM_TOKEN}\nalways-auth=true", None),
        ("[user]\n\tsigningkey = ABCD1234\n[credential]\n\thelper = store", None),
    ],
)
def test_scrubbing_takes_the_secret_and_keeps_the_settings(written, kept, line_end):
    text = f"{written}\n".replace("FAKE", FAKE).replace("\n", line_end)
    assert scrub(text) == f"{written if kept is None else kept}\n".replace("\n", line_end)


@settings(max_examples=60)
@given(secret=st.text(min_size=1), other=st.integers(), indent=st.sampled_from([None, 2]))
def test_scrubbed_json_is_json_with_its_other_settings(secret, other, indent):
    text = json.dumps({"a": {"token": f"x{secret}x", "size": other}}, indent=indent)
    assert json.loads(scrub(text)) == {"a": {"token": "", "size": other}}


@pytest.mark.parametrize(
    "piece",
    [
        *("a", "://a:", "key=[", 'key="""', "a:", " ", "<key>", "set -a ", "a=a1aB", "/v1/1"),
        *("mysql ", "key=<<A\n", "key:\n - a\n", '"key":\n'),
    ],
)
def test_scrubbing_takes_no_time_to_speak_of_whatever_the_file_holds(piece):
    started = time.process_time()
    scrub(piece * (64_000 // len(piece)))
    assert time.process_time() - started < 1


@settings(max_examples=60)
@given(secret=st.text("ab/+ =%é&2", min_size=8))
def test_a_message_loses_a_secret_however_a_url_spells_it(secret):
    for form in (secret, quote(secret), quote_plus(secret), quote(secret, safe="")):
        assert redact(f"<{form}>", [secret]) == "<[redacted]>"


@pytest.mark.parametrize("password", ["plain", "pa#ss", "pa?ss", "pa@ss"])
def test_a_url_loses_its_user_whatever_the_password_holds(password):
    assert without_user(f"https://me:{password}@host/r.git") == "https://host/r.git"


@pytest.mark.parametrize("name", ["AUTHHEADER", "PASSCODE", "API_KEYID"])
def test_a_message_loses_the_value_of_any_variable_that_hints_at_a_secret(name):
    assert "hunter2hunter2" not in redact(
        "got hunter2hunter2", secrets_in({name: "hunter2hunter2"})
    )
