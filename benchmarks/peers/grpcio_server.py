"""A plain grpcio server with threads, which speaks the same messages as Triton."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np

from benchmarks.peers.work import OUTPUTS, Work
from tailwise.server.inference import SERVICE
from tailwise.v1 import inference_pb2 as oip

# Each open stream holds one.
THREADS = 80


def serve(address: str) -> None:
    work = Work()

    def infer(request: oip.InferRequest, context: object) -> oip.InferResponse:
        rows = np.frombuffer(request.raw_input_contents[0], np.float32)
        response = oip.InferResponse()
        for name, array in work(rows.reshape(request.inputs[0].shape)).items():
            response.outputs.add(name=name, datatype=OUTPUTS[name], shape=array.shape)
            response.raw_output_contents.append(array.tobytes())
        return response

    def stream(requests: Iterator[oip.InferRequest], context: object) -> Iterator[object]:
        return (oip.StreamResponse(infer_response=infer(each, context)) for each in requests)

    codec = oip.InferRequest.FromString, lambda message: message.SerializeToString()
    handlers = {
        "ModelInfer": grpc.unary_unary_rpc_method_handler(infer, *codec),
        "ModelStreamInfer": grpc.stream_stream_rpc_method_handler(stream, *codec),
    }
    server = grpc.server(
        ThreadPoolExecutor(THREADS),
        [grpc.method_handlers_generic_handler(SERVICE, handlers)],
        options=[("grpc.so_reuseport", 0)],
    )
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    serve(sys.argv[1])
