import pytest
import releases


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """The folder of each release's bundles and voices."""
    return {
        name: releases.unpack(name, tmp_path_factory.mktemp(name)) for name in releases.RELEASES
    }
