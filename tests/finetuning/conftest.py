import pytest


@pytest.fixture(autouse=True)
def one_torch_thread(request):
    """Tests run side by side, and torch's threads spin while they wait for each other."""
    if request.node.get_closest_marker("hub"):
        import torch

        before = torch.get_num_threads()
        torch.set_num_threads(1)
        request.addfinalizer(lambda: torch.set_num_threads(before))
