"""`ShardDataset` on an upload, with workers that are forked from a process that has open connections."""

import pytest

import kit
import server_kit
import shardmix

pytestmark = [pytest.mark.trainers, pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")]


class KeptAlive(server_kit.Web):
    """Serves objects as S3 does, on connections that stay open. moto closes them, which hides a shared one."""

    def answer(self, path):
        self.server.ports.add(self.client_address[1])
        if self.command == "GET":
            return super().answer(path)
        return self.reply(200, self.server.files[path], {"ETag": '"1"', "Last-Modified": self.date_time_string()})


def ids(data, **options):
    from torch.utils.data import DataLoader

    return [batch["id"].tolist() for batch in DataLoader(data, None, **options)]


def test_workers_use_connections_of_their_own(bucket, monkeypatch):
    kit.run(kit.numbered({"a": [150, 53]}), shards={"count": 9}, parquet={"row_group_rows": 13}, upload=bucket.url)
    local = shardmix.torch.ShardDataset("out", batch_size=8)
    workers = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 30}
    with server_kit.web(KeptAlive) as server:
        for key in bucket.listing():
            server.put(f"{bucket.url.removeprefix('s3://')}/{key}", bucket.get(key))
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        server.ports = set()
        remote = shardmix.torch.ShardDataset(bucket.url, batch_size=8)
        assert ids(remote) == ids(local)
        parents, server.ports = server.ports, set()
        assert ids(remote, **workers) == ids(local, **workers)
        assert parents.isdisjoint(server.ports)
        assert ids(remote) == ids(local)
