"""Each task's wordings: plain ones in the benchmark's manner, and free paraphrases that ask the same."""

from __future__ import annotations

from numpy.random import Generator

from benchmarks.second_builder.shots import one_of

ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")
COUNTS = ("one", "two", "three", "four", "five", "six")

# `nth` and `n` name the image that is asked about or, for a patch, the crop. `box` may be empty.
PLAIN = {
    "Registered_Diff": (
        "Look closely at both images and return the bounding box of the place where they differ.",
        "These two images are the same except in one area. Give the coordinates of that difference.",
        "Compare the pair of images, and output a box around the difference between them.",
    ),
    "Non_Registered_Diff": (
        "The two images are slightly offset. Compare them and give the coordinates of the real difference in the second"
        " image.",
        "Look closely at both images and return the bounding box, in the second image, of the place where they differ.",
        "Ignoring the shift between these two images, find their difference and box it in the second image.",
    ),
    "multi_view": (
        "The images show one object from different views. It has a red bounding box in the first image{box}. Locate the"
        " same object in the {nth} image.",
        "An object is marked with a red box in the first image{box} and appears in all {count} images. Give its"
        " coordinates in the {nth} image.",
        "Given the object inside the red bounding box of the first image{box}, find it in the other view, the {nth}"
        " image.",
    ),
    "object_tracking": (
        "These {count} images form a sequence. Track the object in the red bounding box of the first image{box}, and"
        " locate it in the {nth} image.",
        "The target has a red box in the first frame{box}. Give its bounding box in the {nth} frame.",
        "Follow the object marked in red in the first image{box} through the sequence and output its coordinates in the"
        " {nth} image.",
    ),
    "concept": (
        "The first image shows an object by itself. Locate that object in the second image.",
        "Give the bounding box in image-2 of the object that is shown in image-1.",
        "Identify the object from the first image within the second image, and return its coordinates.",
    ),
    "patch": (
        "The first image is the source, and the rest are regions cropped from it. Give the coordinates of the {nth}"
        " region in the source image.",
        "Here is a source image and then its patches. Locate the {nth} patch in the source image.",
        "After the source image come region pictures taken from it. Find the {nth} region picture's box in the source.",
    ),
    "crossmodal": (
        "There are {count} images. A red bounding box marks an area in the first image. Locate the area with the same"
        " meaning in the {nth} image.",
        "Look at the region in the red box of the first image, then give the coordinates of the corresponding region in"
        " the {nth} image.",
        "Find the area in the {nth} image that has a similar role to the one with the red bounding box in the first"
        " image.",
    ),
    "referring": (
        "Give the bounding box of the area described as {label}.",
        "One of these images contains {label}. Return its coordinates.",
        "Locate {label} in the images and output its bounding box.",
    ),
}
FREE = {
    "Registered_Diff": (
        "Somebody has retouched one of these. Where?",
        "What isn't the same in the two pictures? Draw a rectangle round it.",
        "One spot was tampered with; I need its extent.",
        "Before and after: mark the bit that doesn't match.",
        "show me where these scans disagree",
    ),
    "Non_Registered_Diff": (
        "The view moved a little and one spot was retouched. Where is that spot in picture 2?",
        "Never mind the misalignment: what isn't the same? Draw it on the latter picture.",
        "On scan #2, outline whatever was edited, leaving aside that the two don't line up.",
        "Before and after, not quite aligned. Mark the bit that doesn't match on the last one.",
        "where does the 2nd scan really disagree with the 1st, apart from being nudged",
    ),
    "multi_view": (
        "In picture {n}, where is the thing that picture 1 outlines{box}? It is cut along another plane.",
        "Same anatomy, different angle. I've highlighted it on the opening view{box}; do likewise on view {n}.",
        "Where does the structure framed in red{box} show up on the {nth} cut?",
        "Carry my annotation{box} over from scan #1 to the reformat in scan #{n}.",
    ),
    "object_tracking": (
        "By frame {n}, where has the highlighted thing{box} got to?",
        "Keep your eye on what is outlined at the start{box}. Where is it on the {nth} one?",
        "On picture {n} of this series, draw round whatever picture 1 has framed in red{box}.",
        "Propagate my annotation{box} from slide #1 forward to slide #{n}.",
    ),
    "concept": (
        "I snipped something out and put it first. Where does it sit in the full picture that follows?",
        "Picture 2 contains the isolated shape from picture 1 somewhere. Draw round it.",
        "Where in the whole scan does this cut-out belong?",
        "Using the opening picture as a sample, point out the same thing on the latter.",
    ),
    "patch": (
        "Which part of the opening picture was close-up number {n} taken from?",
        "The full view comes first, then some excerpts. Where does the {nth} excerpt fit?",
        "Put tile {n} back where it belongs in the original, which precedes the tiles.",
        "Of the snippets after the overview, take the {nth} and show me its place on the overview.",
    ),
    "crossmodal": (
        "Picture {n} was acquired differently. Where is its counterpart of what picture 1 outlines?",
        "I've highlighted something on the opening scan. Draw round the equivalent on the {nth} scan.",
        "What on scan #{n} answers to the structure framed in red on scan #1?",
        "Show me that same kind of thing as in the red rectangle, but on the {nth} one.",
    ),
    "referring": (
        "Where's the {words}?",
        "Draw a rectangle round the {words}, whichever picture has it.",
        "I'm looking for the {words} among these scans.",
        "Can you point out the {words} for me?",
        "{words}: mark it, please",
    ),
}


def word(rng: Generator, task: str, *, count: int, number: int, box: list[int] | None, name: str) -> tuple[str, str]:
    """Return a plain question and its paraphrase. `number`, from 1, is that of the image or crop asked about."""
    label = one_of(rng, (name.title().replace(" ", ""), name.title().replace(" ", ""), name.capitalize(), name))
    fields = {
        "count": COUNTS[count - 1],
        "nth": ORDINALS[number - 1],
        "n": number,
        "box": " (<|box_start|>({},{}),({},{})<|box_end|>)".format(*box) if box else "",
        "label": f"<|object_ref_start|>{label}<|object_ref_end|>",
        "words": name,
    }
    return one_of(rng, PLAIN[task]).format(**fields), one_of(rng, FREE[task]).format(**fields)
