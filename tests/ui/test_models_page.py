"""The Models page through Streamlit's AppTest."""

import io

import torch

from tests.helpers.apptest import button, control, visit, words
from tests.helpers.nets import RESNET


def test_models_page_takes_a_checkpoint_and_refuses_code():
    import timm

    app, other = visit("models", model=RESNET), visit("models", model=RESNET)
    assert len(app.dataframe[0].value) == 97
    torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), weights := io.BytesIO())

    def add(name, architecture):
        app.file_uploader("new-file").set_value((name, weights.getvalue(), "application/octet-stream"))
        app.file_uploader("new-labels").set_value(("names.txt", "猫\n**dog**".encode(), "text/plain"))
        app.text_input("new-architecture").set_value(architecture)
        return words(button(app, "Add model").click().run(), "cb-error")

    assert "can run code" in add("model.pt2", "")
    assert "can run code" in add("recipe.py", "")
    assert "need their architecture" in add("best.pt", "timm:resnet18@/etc/passwd")
    assert "does not fit" in add("best.pt", "timm:resnet18")
    assert add("../../best.pt", "resnet10t") == ""
    assert all(text in words(app) for text in ("猫", "**dog**", "assumed"))
    assert "--preprocess" not in words(app)
    assert "In use: 2 labels from names.txt" in words(app)
    assert "猫" not in words(button(app, "Clear the labels").click().run())
    assert list(app.session_state["session"].names.values()) == [RESNET, "timm:resnet10t@best.pt"]
    assert "timm:resnet10t@best.pt" not in control(other.run(), "models").options
