from truebox.cli import main

main()
