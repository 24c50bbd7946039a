from tfinspect.cli.main import main

main()
