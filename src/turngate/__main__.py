"""`python -m turngate`, which starts with the current folder first on the import path."""

from turngate.cli.import_path import keep_installed_only

keep_installed_only()

from turngate.cli.main import main  # noqa: E402

main()
