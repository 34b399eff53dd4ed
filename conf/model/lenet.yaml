name: lenet
