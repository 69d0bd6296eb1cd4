import pytest

from perdure.server import CannotListen, check_host


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "shop.example"])
def test_address_beyond_loopback_is_refused(host):
    with pytest.raises(CannotListen, match="loopback"):
        check_host(host)
