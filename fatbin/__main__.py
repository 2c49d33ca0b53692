from fatbin.cli import main

main()
