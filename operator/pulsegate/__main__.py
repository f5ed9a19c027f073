from pulsegate.cli import main

main()
