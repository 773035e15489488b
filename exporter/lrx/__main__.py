from lrx.cli.main import main

main()
