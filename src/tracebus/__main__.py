from tracebus.cli import main

main()
