"""Prints how alike some sentences are to the first, by a sentence encoder such as all-MiniLM-L6-v2.

python embed.py ARTIFACT TOKENIZER.json SENTENCE SENTENCE...
"""

import sys

import numpy as np
from tokenizers import Tokenizer  # type: ignore[import-not-found]

import tenon


def main(artifact: str, tokenizer_file: str, *sentences: str) -> None:
    tokenizer = Tokenizer.from_file(tokenizer_file)
    tokenizer.enable_padding()
    batch = tokenizer.encode_batch(list(sentences))
    ids = np.array([tokens.ids for tokens in batch], np.int64)
    mask = np.array([tokens.attention_mask for tokens in batch], np.int64)

    outputs = tenon.load(artifact).run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

    embeddings = (np.asarray(outputs["last_hidden_state"]) * mask[..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    for sentence, likeness in zip(sentences, embeddings @ embeddings[0], strict=True):
        print(f"{likeness:5.2f}  {sentence}")


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
