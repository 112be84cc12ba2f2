from shardmix.cli.app import main

main()
