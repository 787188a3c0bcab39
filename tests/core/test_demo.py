def test_the_demo_runs_four_jobs_and_leaves_nothing(cli, peer, disk_dir):
    peer("minio")
    done = cli("demo", "--duration=0.3s", cwd=disk_dir)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("operations and") == 4
    assert all(f"\n{op} " in done.stdout for op in ("read", "put", "get"))
    assert not list(disk_dir.iterdir())
