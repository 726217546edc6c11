"""Real programs give the same answers when `transom.InferenceSession` replaces ONNX Runtime's.

"$(scripts/python-env networks)" -m pytest tests/programs
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageDraw, ImageFont

import transom

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

OURS, CPU = "TransomExecutionProvider", "CPUExecutionProvider"
LINES = ["Platform 4 closes at noon", "Tickets cost 12.50"]


def test_rapidocr(monkeypatch):
    from rapidocr_onnxruntime import RapidOCR

    page = Image.new("RGB", (480, 160), "white")
    font = ImageFont.load_default(32)
    ImageDraw.Draw(page).multiline_text((20, 20), "\n".join(LINES), "black", font, spacing=40)
    settings = {"intra_op_num_threads": 1, "det_limit_side_len": 160}
    expected, _ = RapidOCR(**settings)(np.asarray(page))
    monkeypatch.setattr(
        "rapidocr_onnxruntime.utils.infer_engine.InferenceSession", transom.InferenceSession
    )
    reader = RapidOCR(**settings)
    found, _ = reader(np.asarray(page))
    for stage in (reader.text_det.infer, reader.text_cls.infer, reader.text_rec.session):
        assert stage.session.get_providers() == [OURS]
    assert [text.replace(" ", "") for _, text, _ in found] == [s.replace(" ", "") for s in LINES]
    assert [line[:2] for line in found] == [line[:2] for line in expected]
    assert [line[2] for line in found] == pytest.approx([line[2] for line in expected], abs=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("export", "providers"), [({"dynamic": True}, [OURS]), ({"nms": True}, [OURS, CPU])]
)
def test_ultralytics(export, providers, tmp_path, monkeypatch):
    from zoo import catalogue, models

    monkeypatch.chdir(tmp_path)
    # Trained weights are not on a model hub. These seeded ones find boxes all the same.
    seeded = models.build(catalogue.Network("yolo", "YOLO", "ultralytics:yolov8n", (128, 128)))
    from ultralytics import ASSETS, YOLO

    source = YOLO("yolov8n.yaml")
    source.model.fuse(verbose=False).load_state_dict(seeded.state_dict())
    path = source.export(format="onnx", imgsz=128, simplify=False, **export)

    def detect():
        detector = YOLO(path, task="detect")
        boxes = detector(ASSETS / "bus.jpg", imgsz=128, max_det=10, verbose=False)[0].boxes.data
        return boxes.numpy(), detector.predictor.model.session.get_providers()

    expected, _ = detect()
    monkeypatch.setattr(onnxruntime, "InferenceSession", transom.InferenceSession)
    found, used = detect()
    assert used == providers
    assert len(found) >= 5
    np.testing.assert_allclose(found, expected, atol=0.02)
