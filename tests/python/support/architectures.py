"""Architectures from torchvision, timm and transformers, with seeded weights and cut down in depth and width."""

import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_map
from torchvision.models import detection, segmentation
from torchvision.models.detection.image_list import ImageList
from torchvision.models.video import resnet as video


def pictures(side=64):
    return lambda batch: torch.randn(batch, 3, side, side)


def pixels(side=64):
    return lambda batch: {"pixel_values": torch.randn(batch, 3, side, side)}


def tokens(batch, length=12):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -3:] = 0
    return {"input_ids": torch.randint(3, 200, (batch, length)), "attention_mask": mask}


def translation(batch):
    return tokens(batch) | {"decoder_input_ids": torch.randint(3, 200, (batch, 7))}


def waveform(batch):
    return {"input_values": torch.randn(batch, 1600)}


class Fields(nn.Module):
    """Returns some fields of a model's result, which may also hold a cache that torch.export cannot return."""

    def __init__(self, model, *fields):
        super().__init__()
        self.model, self.fields = model, fields

    def forward(self, given):
        result = self.model(**given)
        return {field: result[field] for field in self.fields}


class Detector(nn.Module):
    """A one-stage detector of torchvision up to its decoded boxes. The rest loops over the batch in Python."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        features = list(self.model.backbone(x).values())
        heads = self.model.head(features)
        anchors = self.model.anchor_generator(ImageList(x[:1], [x.shape[-2:]]), features)[0]
        deltas = heads["bbox_regression"]
        sizes, centres = anchors[:, 2:] - anchors[:, :2], (anchors[:, 2:] + anchors[:, :2]) / 2
        half = torch.exp(deltas[..., 2:].clamp(max=4) / 5) * sizes / 2
        middle = deltas[..., :2] / 10 * sizes + centres
        return torch.cat([middle - half, middle + half], -1), heads["cls_logits"].sigmoid()


def of_pictures(make, side=64):
    return make, pictures(side)


def from_timm(name, side=64, **options):
    return lambda: timm.create_model(name, num_classes=10, **options), pictures(side)


def from_transformers(name, inputs, *fields, **settings):
    def make():
        kind = getattr(transformers, name)
        return Fields(kind(kind.config_class(**settings)), *fields)

    return make, inputs


SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 96}
TEXT = {**SMALL, "vocab_size": 200, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 16, "use_cache": False}
SEQUENCES = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 96, "decoder_ffn_dim": 96}
SEQUENCES |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
TRANSLATOR = {**SEQUENCES, "vocab_size": 200, "use_cache": False, "pad_token_id": 1, "decoder_start_token_id": 2}
TRANSLATOR |= {"bos_token_id": 0, "eos_token_id": 2}
SPEECH = {**SMALL, "conv_dim": (32, 32, 32), "conv_stride": (5, 2, 2), "conv_kernel": (10, 3, 2)}
SPEECH |= {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
VIT = {"img_size": 64, "depth": 2, "embed_dim": 96}
models = torchvision.models


def small_resnet():
    stages = {"hidden_sizes": [16, 32, 48, 64], "depths": [1, 1, 1, 1], "embedding_size": 16}
    return transformers.ResNetConfig(**stages, out_features=["stage2", "stage3", "stage4"])


def one_stage(make, **options):
    return lambda: Detector(make(weights_backbone=None, num_classes=5, **options))


# Each is a function that makes the model, and one that makes its argument for a batch size.
ARCHITECTURES = {
    "resnet": of_pictures(lambda: models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1])),
    "resnext": of_pictures(lambda: models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], groups=8, width_per_group=4)),
    "squeezenet": of_pictures(models.squeezenet1_1),
    "densenet": of_pictures(lambda: models.DenseNet(16, (2, 2, 2, 2), 32)),
    "googlenet": of_pictures(lambda: models.GoogLeNet(aux_logits=False, transform_input=True, init_weights=False)),
    "shufflenet_v2": of_pictures(lambda: models.ShuffleNetV2([2, 2, 2], [24, 48, 96, 192, 256])),
    "mobilenet_v2": of_pictures(
        lambda: models.MobileNetV2(inverted_residual_setting=[[1, 16, 1, 1], [6, 24, 2, 2], [6, 32, 2, 2]])
    ),
    "mobilenet_v3": of_pictures(models.mobilenet_v3_small),
    "convnext": from_timm("convnext_atto", depths=(1, 1, 1, 1)),
    "convnext_v2": from_timm("convnextv2_atto", depths=(1, 1, 1, 1)),
    "efficientnet": from_timm("test_efficientnet", pad_type="same"),
    "regnet": from_timm("regnety_002"),
    "nfnet": from_timm("test_nfnet"),
    "ghostnet": from_timm("ghostnet_050"),
    "vit": of_pictures(lambda: models.VisionTransformer(64, 16, 2, 4, 64, 96)),
    "swin": of_pictures(lambda: models.SwinTransformer([4, 4], 24, [2, 2], [2, 4], [4, 4]), 48),
    "deit": from_timm("deit_tiny_distilled_patch16_224", **VIT),
    "beit": from_timm("beit_base_patch16_224", **VIT),
    "eva02": from_timm("eva02_tiny_patch14_224", 56, **VIT | {"img_size": 56}),
    "mlp_mixer": of_pictures(lambda: timm.models.MlpMixer(10, 64, num_blocks=2, embed_dim=64)),
    "poolformer": of_pictures(lambda: timm.models.MetaFormer(depths=(1, 1, 1, 1), dims=(16, 32, 48, 64))),
    "levit": from_timm("levit_128s", 128, img_size=128, depth=(1, 1, 1)),
    "mobilevit": from_timm("mobilevit_xxs", 96),
    "lraspp": of_pictures(lambda: segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=5)),
    "r2plus1d": (
        lambda: video.VideoResNet(video.BasicBlock, [video.Conv2Plus1D] * 4, [1] * 4, video.R2Plus1dStem),
        lambda batch: torch.randn(batch, 3, 4, 32, 32),
    ),
    "ssdlite": (one_stage(detection.ssdlite320_mobilenet_v3_large), pictures(160)),
    "retinanet": (
        lambda: Detector(
            detection.RetinaNet(
                detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None), num_classes=3
            )
        ),
        pictures(),
    ),
    "detr": from_transformers(
        "DetrForObjectDetection",
        pixels(),
        "logits",
        "pred_boxes",
        **SEQUENCES,
        num_queries=10,
        backbone_config=small_resnet(),
    ),
    "deformable_detr": from_transformers(
        "DeformableDetrForObjectDetection",
        pixels(),
        "logits",
        "pred_boxes",
        **SEQUENCES,
        num_queries=10,
        backbone_config=small_resnet(),
    ),
    "yolos": from_transformers(
        "YolosForObjectDetection",
        pixels(),
        "logits",
        "pred_boxes",
        **SMALL,
        image_size=[48, 80],
        num_detection_tokens=8,
    ),
    "segformer": from_transformers(
        "SegformerForSemanticSegmentation", pixels(), "logits", depths=[1, 1, 1, 1], decoder_hidden_size=32
    ),
    "dinov2": from_transformers(
        "Dinov2Model", pixels(), "pooler_output", hidden_size=64, num_hidden_layers=2, num_attention_heads=4
    ),
    "clip_text": from_transformers("CLIPTextModel", tokens, "last_hidden_state", "pooler_output", **TEXT),
    "bert": from_transformers("BertModel", tokens, "last_hidden_state", "pooler_output", **TEXT),
    "roberta": from_transformers("RobertaForSequenceClassification", tokens, "logits", **TEXT),
    "distilbert": from_transformers("DistilBertForMaskedLM", tokens, "logits", dim=48, n_layers=2, hidden_dim=96),
    "albert": from_transformers("AlbertModel", tokens, "last_hidden_state", **TEXT),
    "deberta_v2": from_transformers(
        "DebertaV2Model",
        tokens,
        "last_hidden_state",
        **TEXT,
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
    ),
    "modernbert": from_transformers("ModernBertModel", tokens, "last_hidden_state", **TEXT, local_attention=8),
    "mpnet": from_transformers("MPNetModel", tokens, "last_hidden_state", **TEXT),
    # PyTorch cannot decompose GPT-2's call of its fused attention.
    "gpt2": from_transformers(
        "GPT2LMHeadModel", tokens, "logits", **TEXT, use_cache=False, attn_implementation="eager"
    ),
    "gpt_neox": from_transformers("GPTNeoXForCausalLM", tokens, "logits", **TEXT, use_cache=False),
    "opt": from_transformers("OPTForCausalLM", tokens, "logits", **TEXT, ffn_dim=96, use_cache=False),
    "bloom": from_transformers("BloomForCausalLM", tokens, "logits", **TEXT, use_cache=False),
    "llama": from_transformers("LlamaForCausalLM", tokens, "logits", **DECODER),
    "qwen3": from_transformers("Qwen3ForCausalLM", tokens, "logits", **DECODER),
    "gemma2": from_transformers("Gemma2ForCausalLM", tokens, "logits", **DECODER, sliding_window=6),
    "phi": from_transformers("PhiForCausalLM", tokens, "logits", **DECODER),
    "mixtral": from_transformers("MixtralForCausalLM", tokens, "logits", **DECODER, num_local_experts=4),
    "t5": from_transformers(
        "T5ForConditionalGeneration", translation, "logits", d_model=64, d_ff=96, d_kv=16, num_layers=2, use_cache=False
    ),
    "bart": from_transformers("BartForConditionalGeneration", translation, "logits", **TRANSLATOR),
    "whisper": from_transformers(
        "WhisperForConditionalGeneration",
        lambda batch: {
            "input_features": torch.randn(batch, 80, 60),
            "decoder_input_ids": torch.randint(200, (batch, 5)),
        },
        "logits",
        **TRANSLATOR,
        max_source_positions=30,
    ),
    "wav2vec2": from_transformers("Wav2Vec2ForCTC", waveform, "logits", **SPEECH),
    "wavlm": from_transformers("WavLMModel", waveform, "last_hidden_state", **SPEECH),
    "conformer": from_transformers("Wav2Vec2ConformerModel", waveform, "last_hidden_state", **SPEECH),
    "ast": from_transformers(
        "ASTForAudioClassification",
        lambda batch: {"input_values": torch.randn(batch, 64, 32)},
        "logits",
        **SMALL,
        max_length=64,
        num_mel_bins=32,
    ),
}


def shake(model):
    """Many layers start as zeros or ones, which would hide mistakes. This gives them, and the statistics, noise."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.numel() and parameter.min() == parameter.max():
                parameter.add_(torch.randn_like(parameter) * 0.1)
        for layer in model.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.running_mean.normal_(std=0.1)
                layer.running_var.uniform_(0.5, 1.5)


def build(name):
    """The model, and the function that makes its inputs."""
    torch.manual_seed(0)
    make, inputs = ARCHITECTURES[name]
    model = make().eval()
    shake(model)
    return model, inputs


def export_with_open_batch(model, inputs):
    example = inputs(2)
    return torch.export.export(model, (example,), dynamic_shapes=(tree_map(lambda _: {0: Dim.DYNAMIC}, example),))
