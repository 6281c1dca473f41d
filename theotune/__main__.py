from theotune.cli import main

main()
