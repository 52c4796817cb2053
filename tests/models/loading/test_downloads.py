"""What is said when weights cannot be downloaded, and that they are downloaded once."""

import urllib.error

import pytest
import timm
import torchvision

import camboard
from camboard import InputError


def test_a_failed_download_says_what_to_do(photo, monkeypatch):
    def offline(*_, **__):
        raise OSError("Name or service not known")

    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", offline)
    monkeypatch.setattr("camboard.models.backends.pytorch.library.hf_hub_download", offline)
    for spec in ("torchvision:alexnet", "timm:resnet101.a1_in1k"):
        with pytest.raises(InputError, match=f"download the weights of {spec}.*not known.*Check the connection"):
            camboard.compare(photo, [spec])


@pytest.mark.parametrize(("status", "advice"), [(403, "gated"), (404, "no such model")])
def test_a_refused_download_does_not_blame_the_connection(photo, monkeypatch, status, advice):
    def refuse(url, *_, **__):
        raise urllib.error.HTTPError(url, status, "refused", None, None)

    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", refuse)
    with pytest.raises(InputError, match=advice):
        camboard.compare(photo, ["torchvision:alexnet"])


def test_a_downloaded_model_needs_no_network(photo, monkeypatch):
    timm.create_model("resnet18.a1_in1k", pretrained=True)
    attempts = []
    monkeypatch.setattr("socket.socket.connect", lambda *arguments: attempts.append(arguments) or 1 / 0)
    monkeypatch.setattr("socket.socket.send", lambda *arguments: attempts.append(arguments) or 1 / 0)
    assert camboard.compare(photo, ["timm:resnet18.a1_in1k"]).cell().label == "espresso"
    assert attempts == []
