from wavec.cli import main

main()
