"""Prints how alike some sentences are to the first, by a sentence encoder such as all-MiniLM-L6-v2.

python embed.py ARTIFACT TOKENIZER.json SENTENCE SENTENCE...
"""

import sys

import numpy as np
from tokenizers import Tokenizer

import tenon


def main(artifact: str, tokenizer_file: str, *sentences: str) -> None:
    model, tokenizer = tenon.load(artifact), Tokenizer.from_file(tokenizer_file).compile()
    embeddings = []
    for sentence in sentences:
        tokens = tokenizer.encode(sentence)
        ids, mask = np.array([tokens.ids], np.int64), np.array([tokens.attention_mask], np.int64)
        outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
        total = mask[0] @ np.asarray(outputs["last_hidden_state"])[0]
        embeddings.append(total / np.linalg.norm(total))
        print(f"{embeddings[-1] @ embeddings[0]:5.2f}  {sentence}")


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
