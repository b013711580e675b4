from brisknet.cli.app import main

main()
