from cdclog.cli.main import main

main()
