# Your own images: ROOT/CLASS/*, or ROOT/train/CLASS/* and ROOT/test/CLASS/*.
defaults: [digits, _self_]

name: folder
root: ${oc.env:GENGAP_DATA,null}
