from ripresa.cli import main

main()
