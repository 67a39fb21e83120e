from qualification.cli import main

main()
