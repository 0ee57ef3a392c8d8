import numpy
import torch


def collate_batch(sequences):
    batch = {key: [item[key] for item in sequences] for key in sequences[0]}
    for key in [key for key, items in batch.items() if isinstance(items[0], numpy.ndarray)]:
        batch[f"{key}:size1"] = torch.tensor(list(map(len, batch[key])))
        batch[key] = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, batch[key])), batch_first=True)
    return batch
