"""A CLIP with seeded random weights: it has both towers, and embeds in well under a millisecond."""


def save_tiny_clip(folder, seed=0):
    import torch
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    layers = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    marks = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1, "pad_token_id": len(tokens) - 1}
    config = transformers.CLIPConfig(
        text_config={**layers, **marks, "vocab_size": len(tokens)},
        vision_config={**layers, "image_size": 64, "patch_size": 16},
        projection_dim=48,
    )
    torch.manual_seed(seed)
    transformers.CLIPModel(config).save_pretrained(folder)
    transformers.CLIPProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 64}, crop_size={"height": 64, "width": 64}),
        transformers.CLIPTokenizer(vocab={token: number for number, token in enumerate(tokens)}, merges=[]),
    ).save_pretrained(folder)
    return folder
