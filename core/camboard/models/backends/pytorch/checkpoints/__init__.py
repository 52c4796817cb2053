"""Loading a user's weights into a timm or torchvision architecture: all of them, or an error that says why not.

`reading` opens the file without running its code, and `stated` collects what it says about the model. `locating` finds
the architecture's weights among its keys, `heads` rebuilds a head that was changed for fine-tuning, and `fitting` puts
these together. `architectures` knows how each library builds its models, and `fastai` how fastai rearranges them.
`protocols` serves `reading` where a file's pickle is too new for torch.
"""
