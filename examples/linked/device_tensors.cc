// A C++ program with a model for a GPU linked in, whose input and output stay on the device between runs.
//
//     tenon compile MODEL.onnx --target cuda -o model.a
//     c++ device_tensors.cc -I. model.a -l:libtenon_runtime.a -pthread -ldl -o device_tensors
//
// The model must have one input and one output, both float32 of a fixed shape.
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

#include <tenon/device.h>

#include "model.h"

namespace {

// Calls one of Tenon's functions with the tn_error as its last argument, and throws its failure.
template <typename Function, typename... Arguments> void call(Function function, Arguments... arguments) {
    tn_error err;
    if (function(arguments..., &err) != TN_OK) throw std::runtime_error(err.message);
}

class DeviceFloats {
  public:
    DeviceFloats(tn_device *device, const tn_tensor_info &like) {
        call(tn_device_tensor_create, device, DLDataType{kDLFloat, 32, 1}, like.rank, like.shape, &tensor_);
    }
    DeviceFloats(const DeviceFloats &) = delete;
    DeviceFloats &operator=(const DeviceFloats &) = delete;
    ~DeviceFloats() { tn_device_tensor_free(tensor_); }

    tn_device_tensor handle() const { return tensor_; }
    size_t size() const { return tn_device_tensor_describe(tensor_)->bytes / sizeof(float); }

    void write(const std::vector<float> &values) {
        call(tn_device_tensor_write, tensor_, values.data(), values.size() * sizeof(float));
    }
    std::vector<float> read() const {
        std::vector<float> values(size());
        call(tn_device_tensor_read, tensor_, values.data(), values.size() * sizeof(float));
        return values;
    }

  private:
    tn_device_tensor tensor_;
};

void run() {
    tn_model *loaded;
    call(model_load, &loaded);
    std::unique_ptr<tn_model, decltype(&tn_model_free)> model(loaded, tn_model_free);

    tn_device *device;
    call(tn_device_open, tn_model_device_api(model.get()), 0, &device);
    std::cout << tn_device_describe(device)->api << ": " << tn_device_describe(device)->name << '\n';

    tn_session *created;
    call(tn_session_create_on, model.get(), device, 0, &created);
    std::unique_ptr<tn_session, decltype(&tn_session_free)> session(created, tn_session_free);

    DeviceFloats input(device, *tn_model_input(model.get(), 0)), output(device, *tn_model_output(model.get(), 0));
    call(tn_session_set_device_input, session.get(), 0, input.handle());
    call(tn_session_bind_device_output, session.get(), 0, output.handle());
    for (float value : {1.0F, 2.0F, 3.0F}) {
        input.write(std::vector<float>(input.size(), value));
        call(tn_session_run, session.get());
        std::vector<float> result = output.read();
        std::cout << tn_model_output(model.get(), 0)->name << ':';
        for (size_t i = 0; i < result.size() && i < 8; i++) std::cout << ' ' << result[i];
        std::cout << '\n';
    }
}

} // namespace

int main() {
    try {
        run();
    } catch (const std::exception &problem) {
        std::cerr << "device_tensors: " << problem.what() << '\n';
        return 1;
    }
}
