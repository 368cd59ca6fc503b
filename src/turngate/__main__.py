from turngate.cli.main import main

main()
