from cleanslide.cli.app import main

main()
