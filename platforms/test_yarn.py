"""The documented submit loop, on Hadoop's minicluster."""

import os
import re
import sys
import time

import fsspec
import pytest

from tests.cluster.processes import SPARK_HOME, Command, conf_flags
from tests.support import QUICK_JVM, ROOT, contents, run

JARS = ROOT / "build/hadoop"
ARTIFACTS = [
    "org.apache.hadoop:hadoop-client-minicluster:3.5.0",
    "org.bouncycastle:bcpkix-jdk18on:1.82",
    "org.bouncycastle:bcprov-jdk18on:1.82",
    "org.bouncycastle:bcutil-jdk18on:1.82",
    "org.junit.platform:junit-platform-commons:1.13.3",
    "org.junit.jupiter:junit-jupiter-api:5.13.3",
    "org.mockito:mockito-core:4.11.0",
    "org.opentest4j:opentest4j:1.3.0",
]
JOBS = ("count_words", "train_tokenizer", "encode_dataset")


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    for artifact in ARTIFACTS:
        if not (JARS / "{}-{}.jar".format(*artifact.split(":")[1:])).exists():
            run(
                "mvn",
                "-q",
                "dependency:copy",
                f"-Dartifact={artifact}",
                f"-DoutputDirectory={JARS}",
            )
    kinds = ("hadoop-client", "slf4j-api", "log4j", "snappy", "commons-logging", "jcl")
    jars = [jar for jar in (SPARK_HOME / "jars").iterdir() if jar.name.startswith(kinds)]
    folder = tmp_path_factory.mktemp("hadoop")
    (folder / "hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
    java = ["java", *QUICK_JVM.split(), f"-Djdk.net.hosts.file={folder}/hosts"]
    java += [
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
        "-cp",
        ":".join(map(str, [*jars, JARS / "*"])),
    ]
    home = re.search(
        r"java\.home = (.*)", run("sh", "-c", "java -XshowSettings:properties -version 2>&1")
    )[1]
    cluster = Command([*java, ROOT / "platforms/MiniCluster.java"], folder / "log", JAVA_HOME=home)
    try:
        cluster.url = cluster.until(lambda: re.search(r"ready at (\S+)", cluster.output))[1]
        cluster.folder = folder
        yield cluster
    finally:
        cluster.end()


def submit(hadoop, folder, job, mode):
    """Submit a job with conf/yarn.properties, at the sizes of this cluster."""
    properties = {
        "spark.submit.deployMode": mode,
        "spark.pyspark.python": sys.executable,
        "spark.yarn.jars": f"local:{SPARK_HOME}/jars/*",
        "spark.yarn.report.interval": "200ms",
        "spark.scheduler.minRegisteredResourcesRatio": 0,
        "spark.executor.instances": 1,
        "spark.executor.cores": 2,
        "spark.ui.enabled": "false",
        **{f"spark.{side}.memory": "600m" for side in ("driver", "executor")},
        **{f"spark.{side}.memoryOverhead": "2g" for side in ("driver", "executor")},
        **{
            f"spark.{side}.extraJavaOptions": QUICK_JVM
            for side in ("driver", "executor", "yarn.am")
        },
        **{
            f"spark.{side}.SPARK_LOCAL_IP": "127.0.0.1"
            for side in ("yarn.appMasterEnv", "executorEnv")
        },
    }
    arguments = ["--properties-file", ROOT / "conf/yarn.properties", *conf_flags(properties)]
    arguments += ["--files", "yarn.toml", ROOT / f"jobs/{job}.py", "--config", "yarn.toml"]
    return Command(
        [SPARK_HOME / "bin/spark-submit", *arguments],
        folder / f"{job}-{time.time_ns()}.log",
        SPARK_HOME=str(SPARK_HOME),
        HADOOP_CONF_DIR=str(hadoop.folder / "conf"),
    )


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_the_submit_loop_twice(hadoop, corpus, expected, tmp_path, mode):
    hdfs, root = fsspec.url_to_fs(f"{hadoop.url}/{mode}")
    hdfs.makedirs(f"{root}/data/corpus")
    for file in corpus.iterdir():
        hdfs.pipe_file(f"{root}/data/corpus/{file.name}", file.read_bytes())
    config = (ROOT / "conf/yarn.toml").read_text().replace("131072", "400")
    (tmp_path / "yarn.toml").write_text(
        config.replace("hdfs://namenode:8020", f"{hadoop.url}/{mode}")
    )
    run("tar", "-czf", tmp_path / "environment.tar.gz", "--files-from", os.devnull)

    stamps = []
    for _ in range(2):
        for job in JOBS:
            submit(hadoop, tmp_path, job, mode).succeeds()
        stamps.append(hdfs.find(f"{root}/data/bpe", withdirs=True, detail=True))
    assert stamps[0] == stamps[1] and not any("-work" in name for name in stamps[0])
    for name, data in contents(expected / "run").items():
        if not re.search("_manifest|_inputs|_provenance", name):  # those name the input's files
            assert hdfs.cat_file(f"{root}/data/bpe/{name}") == data, name
    run(sys.executable, "-m", "bpe_spark", "verify", f"{hadoop.url}{root}/data/bpe")


def test_overwriting_and_appending_on_hdfs(hadoop, corpus, expected):
    output = f"{hadoop.url}/shards"
    encode = (
        sys.executable,
        "-m",
        "bpe_spark",
        "encode",
        "--tokenizer",
        expected / "tokenizer",
        "--output",
        output,
    )
    run(*encode, "--input", corpus)
    run(*encode, "--input", corpus / "0.jsonl", "--format", "mds", "--overwrite")
    run(*encode, "--input", corpus, "--format", "mds", "--append")
    assert len(run(sys.executable, "-m", "bpe_spark", "decode", output).split("\n")) == 301
    run(sys.executable, "-m", "bpe_spark", "verify", output)
