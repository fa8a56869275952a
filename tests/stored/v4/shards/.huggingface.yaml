{
  "configs": [
    {
      "config_name": "default",
      "description": "Token shards with the digest 4fa53fe501bbb607a4741d4430fda4fa",
      "data_files": [
        {
          "split": "train",
          "path": "shard-*.parquet"
        }
      ]
    }
  ]
}