"""Losses that learn a centre for each label and classify the embeddings by it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_NEGATIVE_CLASSES = 2048


class CentreLoss(nn.Module):
    """Cross-entropy over one logit a label. With sub-centres, a label's nearest one counts (Deng et al., 2020).

    Set `sampled` to train on very many labels: a step then sees the batch's own labels and a random sample of the
    rest (Partial FC; An et al., 2021), and the centres get sparse gradients, for `torch.optim.SparseAdam`.
    """

    def __init__(self, classes: int, dimension: int, sub_centres: int = 1) -> None:
        super().__init__()
        self.sub_centres = sub_centres
        self.sampled = False
        self.centres = nn.Parameter(torch.randn(classes, sub_centres * dimension) / dimension**0.5)

    def start_from(self, means: Tensor) -> None:
        """Set the centres to the label `means`. Sub-centres keep some noise, to break their symmetry."""
        with torch.no_grad():
            self.centres.mul_(0.1 if self.sub_centres > 1 else 0)
            self.centres.add_(functional.normalize(means).repeat(1, self.sub_centres))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        centres: Tensor = self.centres
        if self.sampled:
            negatives = torch.randint(len(centres), (MAX_NEGATIVE_CLASSES,)).to(labels.device)
            class_indices, remapped_labels = torch.unique(torch.cat([labels, negatives]), return_inverse=True)
            centres, labels = functional.embedding(class_indices, centres, sparse=True), remapped_labels[: len(labels)]
        scores = self.similarities(embeddings, centres.view(-1, embeddings.shape[1]))
        if self.sub_centres > 1:
            scores = scores.view(len(scores), -1, self.sub_centres).amax(2)
        return functional.cross_entropy(self.logits(scores, labels[:, None]), labels)

    def similarities(self, embeddings: Tensor, centres: Tensor) -> Tensor:
        return functional.normalize(embeddings) @ functional.normalize(centres).T

    def logits(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return the logits for per-label `scores`. `targets` is a column with each row's label."""
        return scores


class Softmax(CentreLoss):
    """A plain linear classifier without bias: w·x, with neither side normalised."""

    def start_from(self, means: Tensor) -> None:
        super().start_from(means)
        self.centres.data *= 16  # there is no scale, so the norm of the centres sets the logit range

    def similarities(self, embeddings: Tensor, centres: Tensor) -> Tensor:
        return embeddings @ centres.T


class NormalisedSoftmax(CentreLoss):
    """s·cos θ (NormFace; Wang et al., 2017)."""

    def __init__(self, classes: int, dimension: int, scale: float = 16.0, sub_centres: int = 1) -> None:
        super().__init__(classes, dimension, sub_centres)
        self.scale = scale

    def logits(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.scale * scores


class ProxyNCA(NormalisedSoftmax):
    """Cross-entropy over the cosines to one proxy a label, its own included (ProxyNCA++; Teh et al., 2020).

    On the unit sphere this is the normalised softmax: a squared distance at temperature T is a scale of 2 / T.
    """

    def __init__(self, classes: int, dimension: int, scale: float = 8.0) -> None:
        super().__init__(classes, dimension, scale)
