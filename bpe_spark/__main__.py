from bpe_spark.cli.main import main

main()
