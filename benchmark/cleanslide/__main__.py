from cleanslide.cli import main

main()
