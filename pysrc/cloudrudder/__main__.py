from cloudrudder.cli import main

main()
