from shapeguard.cli import main

main()
