from phyloq.cli.main import main

main()
