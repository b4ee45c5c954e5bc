from pginterlock.cli.main import main

main()
