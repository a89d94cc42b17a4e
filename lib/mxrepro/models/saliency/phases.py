"""Which layers of MLMSNet train on which loss: the paper's three stages, or all at once."""

import mxnet as mx
from easydict import EasyDict

from mxrepro.core.gluon_backend import Losses, Phase
from mxrepro.core.gluon_blocks import Part
from mxrepro.models.saliency.loss import decoder_losses, encoder_losses
from mxrepro.models.saliency.network import BLOCKS, MutualNetwork
from mxrepro.structures import Arrays


def staged_phases(network: MutualNetwork, train: EasyDict) -> list[Phase]:
    """Return the encoder on its own loss, the decoder, and the encoder on the decoder's loss."""
    return [
        _encoder_phase(network, train, with_decoder=False),
        _decoder_loss_phase(network, train, trains_decoder=True),
        _decoder_loss_phase(network, train, trains_decoder=False),
    ]


def joint_phase(network: MutualNetwork, train: EasyDict) -> Phase:
    return _encoder_phase(network, train, with_decoder=True)


def _in_decoder(name: str) -> bool:
    return name.startswith("decoder.")


def _rate(name: str, train: EasyDict) -> float:
    """Return a parameter's learning rate multiplier, for a phase that trains it."""
    if _in_decoder(name):
        return train.DECODER_LR_MULT
    return train.TRUNK_LR_MULT if name.startswith("backbone.") else 1


def _encoder_phase(network: MutualNetwork, train: EasyDict, with_decoder: bool) -> Phase:
    saliency = Part(network, network.all_maps if with_decoder else network.student_maps)
    edges = Part(network, network.edge_maps) if network.edge_fusion else None

    def loss(shard: Arrays, device: mx.Context) -> Losses:
        edge_maps = edges(shard["edge_data"], device) if edges else []
        maps = saliency(shard["data"], device)
        losses = encoder_losses(maps[:BLOCKS], edge_maps, shard, train.LOSS_WEIGHTS)
        if with_decoder:
            losses |= decoder_losses(maps[BLOCKS:], shard, train.IOU_WEIGHT)
        return losses

    def rate(name: str) -> float:
        return _rate(name, train) if with_decoder or not _in_decoder(name) else 0

    return Phase(loss, rate, [saliency, edges] if edges else [saliency])


def _decoder_loss_phase(network: MutualNetwork, train: EasyDict, trains_decoder: bool) -> Phase:
    # Each stage has its own graph, since the decoder's batch norm is frozen in one of them.
    whole = Part(network, network.decoder_maps)

    def loss(shard: Arrays, device: mx.Context) -> Losses:
        return decoder_losses(whole(shard["data"], device), shard, train.IOU_WEIGHT)

    def rate(name: str) -> float:
        is_trained = name in whole.names and _in_decoder(name) == trains_decoder
        return _rate(name, train) if is_trained else 0

    return Phase(loss, rate, [whole])
