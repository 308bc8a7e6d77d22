from rigkit.cli import main

main()
