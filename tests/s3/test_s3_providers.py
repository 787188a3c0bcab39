"""Each command on the models of AWS, Google Cloud Storage and R2, in beds/providers.py."""

import storbench as sb
from beds.providers import R2


def not_ok(validation):
    return {row.check: row.verdict for row in validation.rows if row.verdict != "ok"}


def test_r2_passes_validation_and_its_keys_are_said_to_be_renamed(provider):
    store = provider(R2)
    validation = sb.validate(store.url).require()
    assert not_ok(validation) == {"keys: Unicode": "unsupported"}
    assert validation["keys: Unicode"][2:4] == ("renamed", "renamed")
    assert [key for status, _, key in store.refused if status == 429 and "/" in key] == []
