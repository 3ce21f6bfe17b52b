"""A second builder of MedSeq-format questions, to test grounding on what it was not trained to expect.

It is written from the benchmark's description, and shares no code and no wordings with the product's task maker.
Keep it so: never train on its questions, its wordings or its library pictures.
"""
