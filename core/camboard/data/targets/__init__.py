"""The one number that a heatmap explains: a class's logit, a value, a similarity, a segment's logit or a box's.

Methods, the cache and the evidence checks ask a `Target` for its value, gradient, key and title. A new kind of
target is a new subclass, which `explain/choices.py` then chooses.
"""

from camboard.data.targets.base import Marks, Target
from camboard.data.targets.classes import SCORES, ClassTarget, Score, TopClass
from camboard.data.targets.objects import BoxTarget, FoundObject, SegmentTarget
from camboard.data.targets.values import FunctionTarget, SimilarityTarget, ValueTarget

# What can be asked for before the model has run.
TargetChoice = Target | TopClass | FoundObject
