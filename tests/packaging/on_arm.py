"""on_arm.py DIRECTORY DEVICE: runs in the Arm guest, and prints what each job did, as JSON."""

import json
import os
import sys
import tempfile
from pathlib import Path

import storbench as sb
from beds.unruly import https_store
from storbench import _engine

directory, device = sys.argv[1:]
done = {"machine": os.uname().machine, "module": _engine.__file__, **_engine.s3_versions()}

for engine in ("io_uring", "libaio", "sync"):
    for kind, path in (("file", f"{directory}/{engine}"), ("device", device)):
        job = sb.Block(path, pattern="randwrite", size="1M", passes=2, engine=engine, verify=True)
        written = sb.run(job.replace(threads=2, destroy_data=kind == "device"))
        done[f"{engine} {kind}"] = [written.workload["engine"], written.ops, sb.verify(written).ops]

with open(device, "r+b") as disk:
    disk.write(bytes(2**20))
try:
    sb.verify(written)
except sb.RunFailed as error:
    done["damage"] = str(error)

files = sb.Files(directory, file_size="1-20k", files=40, threads=2, verify=True)
done["files"] = [
    sb.run(files.replace(op="create", direct=True, fsync=True)).ops,
    sb.run(files.replace(op="read", passes=2)).ops,
    sb.run(files.replace(op="create=1,stat=1,read=1,list=1,delete=1", ops=300)).ops,
    sb.run(files.replace(op="rename", verify=False, ops=20)).ops,
]

with https_store(Path(tempfile.mkdtemp())) as store:
    access = {"endpoint_url": store.endpoint_url, "credentials": sb.Credentials("any", "one")}
    job = sb.S3(store.url, object_size="4k=1,2M=1", objects=4, concurrency=2, verify=True, **access)
    trusting = job.replace(ca_bundle=str(store.ca_bundle))
    done["s3"] = [sb.run(trusting.replace(op=op, ops=8)).ops for op in ("put", "get")]
    done["s3 requests"] = len(store.seen)

print(json.dumps(done))
