from cleanslide.cli.commands import main

main()
