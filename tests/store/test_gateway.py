"""What is refused before any etcd is asked."""

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_store_settings
from nodeyard.store.base import StoreError
from nodeyard.store.gateway import Access, BadURL, Gateway


@pytest.mark.parametrize(
    "url",
    [
        "etcd://root:hunter2@127.0.0.1:2379/yard",
        "etcd://root:hunter2/yard",
        "etcd://127.0.0.1:2379,root:hunter2/yard",
        "etcd://root:12/hunter2@127.0.0.1:2379/yard",
        "etcd://127.0.0.1:2379/yard?password=hunter2",
        "https://root:hunter2@127.0.0.1:2379",
        "etcd://hunter2:99999/yard",
    ],
)
def test_a_bad_url_is_not_quoted(url, tmp_path):
    (config := tmp_path / "config.yaml").write_text(f"store: {url}")
    with pytest.raises(ConfigError, match="a login goes under `etcd`") as in_the_config:
        load_store_settings(config)
    with pytest.raises(BadURL) as as_an_option:
        Gateway(url)
    assert "hunter2" not in f"{in_the_config.value} {as_an_option.value}"


def test_a_password_that_lacks_its_space_is_not_quoted(tmp_path):
    (config := tmp_path / "config.yaml").write_text("etcd: {user: root, password:hunter2}")
    with pytest.raises(ConfigError, match="'password:…'; put a space") as refusal:
        load_store_settings(config)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("name", "cause"), [("missing", "No such file"), ("text", "PEM")])
def test_a_bad_certificate_file_is_named_and_is_no_outage(tmp_path, name, cause):
    (tmp_path / "text").write_text("text")
    path = tmp_path / name
    for access in (Access(True, ca=path), Access(True, cert=path, key=path)):
        with pytest.raises(StoreError, match=f"the certificate {path}.*{cause}"):
            Gateway("etcd://127.0.0.1:2379/yard", access)
