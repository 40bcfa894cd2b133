"""Reading checkpoints without PyTorch."""

import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from anytell.convert.checkpoint import read_checkpoint_tensors
from anytell.errors import ModelError


class DirectoryCreator:
    """An object whose unpickling creates a directory."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("file_format", ["safetensors", "zip", "sequential"])
def test_tensors_equal_those_saved_by_torch(tmp_path, file_format, dtype):
    module = torch.nn.Linear(5, 7).to(dtype)
    state_dict = module.state_dict()
    state_dict.update(view=module.weight.detach().T[1:, 2::2], parameter=module.bias, steps=torch.tensor(3))
    if file_format == "safetensors":
        tensors = {name: tensor.clone().contiguous() for name, tensor in state_dict.items()}
        save_file(tensors, tmp_path / "model.safetensors")
    else:
        torch.save(state_dict, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=file_format == "zip")
    tensors = read_checkpoint_tensors(tmp_path)
    assert tensors.keys() == state_dict.keys() and tensors["weight"].dtype == np.float32
    for name, tensor in state_dict.items():
        np.testing.assert_array_equal(tensors[name], tensor.detach().float().numpy())


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickle_cannot_execute_code(tmp_path, is_zip):
    state_dict = {"weight": DirectoryCreator(tmp_path / "created")}
    torch.save(state_dict, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(ModelError, match="is not allowed in a state dict"):
        read_checkpoint_tensors(tmp_path)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("is_zip", [True, False])
def test_truncated_pickle_is_refused(tmp_path, is_zip):
    path = tmp_path / "pytorch_model.bin"
    torch.save({"weight": torch.ones(40, 40)}, path, _use_new_zipfile_serialization=is_zip)
    content = path.read_bytes()
    for truncated_content in (b"", content[:30], content[:-400], pickle.dumps([1])):
        path.write_bytes(truncated_content)
        with pytest.raises(ModelError, match="cannot read the weight file"):
            read_checkpoint_tensors(tmp_path)
