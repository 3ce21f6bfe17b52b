"""The model. Read it in this order:

1. `prompt`: what goes in and comes out. `batching` makes it tensors.
2. `vlm`: the whole path, from embedding to loss.
3. `backbones.outline`: the shipped encoders and their projectors, over `backbones.decoder`.
4. `codecs.rotary` and `codecs.vector`: RNE and RND.
5. `modix`: the slices' positions.
6. `generation`: answering, a token or a number at a time.

The other backbones and codecs are imported only by a checkpoint that names them.
"""
